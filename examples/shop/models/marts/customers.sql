with history as (
    select
        customer_id,
        count(*) as order_count,
        sum(amount) as lifetime_value
    from {{ ref('orders') }}
    group by customer_id
)

select
    customers.customer_id,
    customers.customer_name,
    customers.country,
    coalesce(history.order_count, 0) as order_count,
    coalesce(history.lifetime_value, 0) as lifetime_value
from {{ ref('stg_customers') }} as customers
left join history on customers.customer_id = history.customer_id
