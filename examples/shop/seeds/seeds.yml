version: 2

seeds:
  - name: raw_customers
    description: Customers, as the web shop exports them.
  - name: raw_orders
    description: Orders, as the web shop exports them.
  - name: raw_charges
    description: Stands in for the table that the payment provider loads.
