adapters: [postgres]
parents:
  people: [id, email, '"Email"']
cases:
  quotes keep the letter case:
    sql: select "Email" || '' as a, id as "userId" from "db"."main"."people"
    a: [people.email]
    '"userId"': people.id
  whole row:
    sql: with p as (select id, email from @people) select row_to_json(p) as a, to_jsonb(p.*) as b from p
    a: [people.email, people.id]
    b: [people.email, people.id]
  lateral subquery:
    sql: select l.e from @people p cross join lateral (select p.email as e) l
    e: people.email
  table function:
    sql: select j.value from @people p, jsonb_each(p.email::jsonb) as j
    value: [people.email]
  lateral table function with a bare column:
    sql: select part from @people, lateral regexp_split_to_table(email, '@') as part
    part: [people.email]
  column names in an alias:
    sql: with c (a, b) as (select id, email from @people) select b, y from c, @people as t (x, y)
    b: people.email
    y: people.email
  values:
    sql: select v.x, w.e from @people p, (values (1)) v(x), lateral (values (p.email)) w(e)
    x: []
    e: [people.email]
  distinct on and json:
    sql: select distinct on (id) email::jsonb ->> 'a' as a from @people
    a: [people.email]
