adapters: [duckdb]
parents:
  people: [id, email, name]
  homes: [id, address, address.street, address.country]
cases:
  quoted relation:
    sql: select "EMAIL" as "Start (ET)" from "db"."main"."people"
    Start (ET): people.email
  exclude, replace and rename:
    sql: select * exclude (id) replace (md5(email) as name) rename (email as e) from @people
    e: people.email
    name: [people.email]
  union by name:
    sql: select id, name from @people union all by name select email as name, id from @people
    id: people.id
    name: people.email people.name
  alias used by the next column:
    sql: select email as e, upper(e) as loud from @people
    e: people.email
    loud: [people.email]
  from first:
    sql: from @people select email
    email: people.email
  whole row:
    sql: select to_json(p) as doc from @people p
    doc: [people.email, people.id, people.name]
  fields of a struct:
    sql: with h as (select * from @homes) select h.address.country, address from h
    country: homes.address.country
    address: homes.address
  struct literal and lambda:
    sql: "select {'e': email} as s, list_transform([name], x -> x || 'a') as l from @people"
    s: [people.email]
    l: [people.name]
  method call:
    sql: select email.lower() as e, (p.name).upper().trim() as n from @people p
    e: [people.email]
    n: [people.name]
  filtered count:
    sql: select count(*) filter (where email is null) as n, count_if(name = '') as m from @people
    n: []
    m: []
  unnest:
    sql: select part from @people, unnest(string_split(email, '@')) as u(part)
    part: [people.email]
  columns by pattern:
    sql: select columns('e.*') from @people
    email: null
  column by position:
    sql: "select #2 as e from @people"
    e: null
  expression without a name:
    sql: select id, lower(email) from @people
    id: people.id
    lower(email): [people.email]
  source in a file:
    sql: with s as (select * from read_csv('data/people.csv')) select email as e from s
    e: people.email
  source in a file, by its name:
    sql: select email from 'data/people.csv'
    email: people.email
  pivot statement:
    sql: select * from (pivot @people on name using max(email))
    id: null
    ann: null
