{{ config(materialized='incremental', unique_key='ordered_on', on_schema_change='fail') }}

select
    orders.ordered_on,
    count(*) as order_count,
    sum(orders.amount) as revenue
from {{ ref('orders') }} as orders
{% if is_incremental() %}
    where orders.ordered_on >= (select max(loaded.ordered_on) from {{ this }} as loaded)
{% endif %}
group by orders.ordered_on
