version: 2

models:
  - name: stg_payments
    description: One row for each payment. An order can have several.
    columns:
      - name: payment_id
        description: The payment's key.
        data_tests: [unique, not_null]
      - name: order_id
        description: The order that was paid for.
      - name: amount
        description: What was paid, in euros.
