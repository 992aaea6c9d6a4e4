"""The two ways in which ciguard reaches each kind of warehouse.

A Gateway is dbt's adapter behind the guard: it opens connections, cancels statements and notices
outages. A Warehouse makes and drops schemas and lists relations and columns, through its Gateway.
`opening` chooses the pair for an adapter.
"""
