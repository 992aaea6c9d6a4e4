version: 2

models:
  - name: stg_customers
    description: One row for each customer.
    columns:
      - name: customer_id
        description: The customer's key.
        data_tests: [unique, not_null]
      - name: customer_name
        description: The name on invoices.
      - name: country
        description: A two-letter ISO code.
      - name: signed_up_on
        description: The day the account was opened.
