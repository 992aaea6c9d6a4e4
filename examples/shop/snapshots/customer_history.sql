{% snapshot customer_history %}

    {{
        config(
            target_schema='snapshots', unique_key='customer_id', strategy='check', check_cols='all'
        )
    }}

    select
        customer_id,
        customer_name,
        country
    from {{ ref('stg_customers') }}

{% endsnapshot %}
