version: 2

exposures:
  - name: revenue_dashboard
    type: dashboard
    description: Revenue by day and by customer.
    owner:
      name: Finance
    depends_on:
      - ref('daily_revenue')
      - ref('customers')
