version: 2

models:
  - name: daily_revenue
    description: One row for each day with an order.
    columns:
      - name: ordered_on
        description: The day.
        data_tests: [unique, not_null]
      - name: order_count
        description: How many orders were placed.
      - name: revenue
        description: What was paid for them, in euros.
