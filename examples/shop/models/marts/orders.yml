version: 2

models:
  - name: orders
    description: One row for each order, with what was paid for it.
    columns:
      - name: order_id
        description: The order's key.
        data_tests: [unique, not_null]
      - name: customer_id
        description: The customer who ordered.
        data_tests: [not_null]
      - name: ordered_on
        description: The day of the order.
      - name: status
        description: How far the order has come.
      - name: amount
        description: The sum of its payments, in euros.
