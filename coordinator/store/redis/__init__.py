"""The store on Redis or Valkey: one server, or a cluster. Read `cells` first: everything else is kept in cells."""
