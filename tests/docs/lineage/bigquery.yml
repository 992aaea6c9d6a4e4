adapters: [bigquery]
parents:
  people: [id, email, name]
  orders: [id, items, items.sku, items.note, buyer, buyer.email, buyer.tier]
cases:
  backticks:
    sql: select a.email, b.name from `db`.`main`.`people` a, `db.main.people` b
    email: people.email
    name: people.name
  except and replace:
    sql: select * except (name) replace (to_hex(md5(email)) as email) from @people
    id: people.id
    email: [people.email]
  fields of a struct:
    sql: select buyer.tier, o.buyer.email from @orders o
    tier: orders.buyer.tier
    email: orders.buyer.email
  star of a struct:
    sql: select id, o.buyer.* from @orders o
    id: orders.id
    email: [orders.buyer]
  unnest:
    sql: select item.sku from @orders, unnest(items) as item
    sku: [orders.items]
  unnest without an alias:
    sql: select sku from @orders o cross join unnest(o.items)
    sku: [orders.items]
  implicit unnest:
    sql: select i.sku from @orders o, o.items i
    sku: [orders.items]
  array subquery:
    sql: select array(select as struct i.sku from unnest(items) i) as skus from @orders
    skus: [orders.items]
  whole row:
    sql: select to_json_string(p) as doc from @people p
    doc: [people.email, people.id, people.name]
  latest row:
    sql: >
      select latest.* from (
        select array_agg(p order by id limit 1)[offset(0)] as latest from @people p group by id
      )
    email: [people.email, people.id, people.name]
  counts:
    sql: select countif(email is null) as a, approx_count_distinct(email) as b from @people
    a: []
    b: []
  pivot:
    sql: select * from @people pivot (max(email) for name in ('ann'))
    id: people.id
    ann: [people.email]
  unpivot:
    sql: with p as (select * from @people) select id, v from p unpivot (v for k in (email, name))
    id: people.id
    v: [people.email, people.name]
