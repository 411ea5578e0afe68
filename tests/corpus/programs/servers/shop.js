// A healthy Express server.
'use strict';

const application = require('express')();
application.get('/', (request, response) => {
  response.json(Array.from({ length: 100 }, (_, id) => ({ id, name: `product ${id}` })));
});
application.listen(Number(process.argv[2]), '127.0.0.1');
