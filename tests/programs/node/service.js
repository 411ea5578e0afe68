// Answers every request with an order in JSON, until stdin ends.
'use strict';
const server = require('http').createServer((request, response) => {
    const lines = Array.from({ length: 80 }, (_, id) => ({ id }));
    response.end(Buffer.from(JSON.stringify({ name: 'Ada', lines })));
});

server.listen(0, '127.0.0.1', () => console.log(`ready ${server.address().port}`));
process.stdin.on('end', () => process.exit(0)).resume();
