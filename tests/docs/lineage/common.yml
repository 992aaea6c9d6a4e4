adapters: [duckdb, postgres, bigquery, redshift, snowflake]
parents:
  people: [id, email, name]
  orders: [order_id, id, amount]
  inlined: [id, contact]
  unread: []
cases:
  star:
    sql: select * from @people
    id: people.id
    email: people.email
    name: people.name
  rename, in any letter case:
    sql: select ID, (Email) as contact from @people;
    id: people.id
    contact: people.email
  expressions:
    sql: >
      select lower(email) || name as tag, case when email is null then 0 else 1 end as has,
      cast(id as decimal) as id, 1 as one from @people where name <> ''
    tag: [people.email, people.name]
    has: [people.email]
    id: [people.id]
    one: []
  chain of CTEs:
    sql: >
      with people as (select * from @people), b as (select email as e, id from people)
      select b.* from b
    e: people.email
    id: people.id
  join:
    sql: select p.id, amount, email from @people p join @orders o on p.id = o.id
    id: people.id
    amount: orders.amount
    email: people.email
  star of a join with using:
    sql: select * from @people join @orders using (id)
    id: [orders.id, people.id]
    email: people.email
    name: people.name
    order_id: orders.order_id
    amount: orders.amount
  column named with its schema:
    sql: select main.people.email from @people
    email: people.email
  union by position:
    sql: select id, name from @people union all (select order_id, email from @orders, @people)
    id: orders.order_id people.id
    name: people.email people.name
  union with a constant:
    sql: select null as e union all select email from @people
    e: [people.email]
  except keeps the left side:
    sql: select name from @people except distinct select email from @people
    name: people.name
  counts carry nothing:
    sql: >
      select count(*) as a, count(distinct email) as b, count(email) over (order by name) as c,
      count(email) + max(id) as d, max(email) as e from @people
    a: []
    b: []
    c: []
    d: [people.id]
    e: [people.email]
  count in a CTE:
    sql: with c as (select count(email) as n from @people) select n * 2 as n from c
    n: []
  windows:
    sql: >
      select row_number() over (partition by email order by id) as n,
      lag(email) over (partition by name order by id) as previous from @people
    n: [people.id]
    previous: [people.email, people.id]
  scalar and correlated subqueries:
    sql: >
      select (select max(email) from @people p where p.id = o.id) as e,
      (select o.amount + 1) as a, exists (select email from @people) as found from @orders o
    e: [people.email]
    a: [orders.amount]
    found: []
  derived table:
    sql: select t.e from (select * from (select email as e from @people) as u) as t
    e: people.email
  recursive CTE:
    sql: >
      with recursive r as (
        select id as a, name as b, email as c from @people union all select b, c, c from r
      ) select a from r
    a: people.email people.id people.name
  ephemeral parent:
    sql: >
      with __dbt__cte__inlined as (select id, email as contact from db.main.other)
      select contact from __dbt__cte__inlined
    contact: inlined.contact
  table that is no parent:
    sql: select h.secret, p.email from elsewhere.people h join @people p on true
    secret: []
    email: people.email
  parent whose columns are not known:
    sql: select u.*, p.email from @unread u, @people p
    secret: unread.secret
    email: people.email
  star of that parent in a union:
    sql: select * from @unread union all select email from @people
    secret: null
  parent that is not in the SQL under its own name:
    sql: select email from some.view_of_people
    email: null
  SQL that does not parse:
    sql: select email from @people where where
    email: null
  column that the SQL does not have:
    sql: select id from @people
    id: people.id
    surprise: null
