{% macro to_money(cents) -%}
    cast({{ cents }} / 100.0 as decimal(16, {{ var('money_scale') }}))
{%- endmacro %}
