name: shop
version: "1.0.0"
config-version: 2
profile: shop

vars:
  # Digits after the decimal point, in every amount of money.
  money_scale: 2

seeds:
  shop:
    +schema: raw

models:
  shop:
    staging:
      +materialized: view
    marts:
      +materialized: table
