shop:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: shop.duckdb
      schema: dev
      threads: 2
    prod:
      type: duckdb
      path: shop.duckdb
      schema: analytics
      threads: 2
