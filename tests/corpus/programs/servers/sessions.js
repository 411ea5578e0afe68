// An Express server that opens a session for every request, and closes none.
'use strict';

const application = require('express')();
const sessions = new Map();

function openSession(request) {
  const history = Array.from({ length: 300 }, (_, step) => ({ step, url: request.url }));
  sessions.set(sessions.size, { history });
}

application.get('/', (request, response) => {
  openSession(request);
  response.json(Array.from({ length: 300 }, (_, id) => ({ id, name: `product ${id}` })));
});
application.listen(Number(process.argv[2]), '127.0.0.1');
