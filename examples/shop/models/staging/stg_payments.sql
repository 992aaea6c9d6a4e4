select
    id as payment_id,
    order_id,
    {{ to_money('cents') }} as amount
from {{ source('payments', 'charges') }}
