version: 2

sources:
  - name: payments
    description: What the payment provider loads.
    schema: "{{ target.schema }}_raw"
    tables:
      - name: charges
        identifier: raw_charges
        description: One row for each charge to a card.
