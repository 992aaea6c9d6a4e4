version: 2

models:
  - name: customers
    description: One row for each customer, with what they have ordered.
    columns:
      - name: customer_id
        description: The customer's key.
        data_tests: [unique, not_null]
      - name: customer_name
        description: The name on invoices.
      - name: country
        description: A two-letter ISO code.
      - name: order_count
        description: How many orders they have placed.
      - name: lifetime_value
        description: All that they have paid, in euros.
