adapters: [snowflake]
parents:
  people: [id, email, payload]
cases:
  capitals and quotes:
    sql: select "EMAIL" as "contact", id from DB.MAIN.PEOPLE
    '"contact"': people.email
    id: people.id
  exclude and rename:
    sql: select * exclude payload rename email as contact from @people
    id: people.id
    contact: people.email
  path into a variant:
    sql: select payload:phone.home::string as phone, iff(id > 0, email, null) as e from @people
    phone: [people.payload]
    e: [people.email, people.id]
  flatten:
    sql: select f.value as item, id from @people, lateral flatten(input => payload) f
    item: [people.payload]
    id: people.id
  table of flatten:
    sql: select value from @people p, table(flatten(p.payload))
    value: [people.payload]
  whole row:
    sql: select object_construct(*) as doc from @people
    doc: [people.email, people.id, people.payload]
  qualify:
    sql: select id from @people qualify row_number() over (partition by email order by id) = 1
    id: people.id
  unpivot:
    sql: select id, v from (select * from @people) unpivot (v for k in (email, payload))
    id: people.id
    v: [people.email, people.payload]
