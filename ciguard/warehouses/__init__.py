"""One home for each kind of warehouse, and the classes from which they all start.

A home is a folder with its adapter's name. Its `TRAITS` are what is known without a connection, and
name its classes. A Gateway is dbt's adapter behind the guard: it opens connections, cancels
statements and notices outages. A Warehouse makes and drops schemas and lists relations and columns,
through its Gateway.
"""
