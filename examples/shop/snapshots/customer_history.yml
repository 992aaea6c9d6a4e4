version: 2

snapshots:
  - name: customer_history
    description: One row for each version of a customer.
