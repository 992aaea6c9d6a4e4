adapters: [redshift]
parents:
  people: [id, email, payload]
cases:
  quotes do not keep the letter case:
    sql: select "EMAIL" from "db"."main"."people"
    email: people.email
  alias used by the next column:
    sql: select email as e, split_part(e, '@', 2) as domain from @people
    e: people.email
    domain: [people.email]
  listagg:
    sql: select listagg(email, ',') within group (order by id) as everyone from @people
    everyone: [people.email, people.id]
  approximate count:
    sql: select approximate count(distinct email) as n, dateadd(day, 1, getdate()) as d from @people
    n: []
    d: []
  path into a super column:
    sql: select p.payload.phone as phone from @people p
    phone: [people.payload]
  unnesting a super column:
    sql: select c.phone from @people p, p.payload c
    phone: [people.payload]
