// For 20 seconds: compiles, tokenizes and compresses every script under a folder.
const fs = require('fs'), path = require('path'), vm = require('vm'), zlib = require('zlib');

const root = process.argv[2];
const scripts = fs.readdirSync(root, { recursive: true })
  .map(name => path.join(root, name))
  .filter(file => file.endsWith('.js') && fs.statSync(file).isFile());

for (let round = 0, deadline = Date.now() + 20000; Date.now() < deadline; round++) {
  for (const file of scripts) {
    const source = fs.readFileSync(file, 'utf8');
    // The round in the comment defeats V8's cache. Modules do not compile as scripts.
    try { new vm.Script(`(() => {${source}\n}) // ${round}`); } catch {}
    JSON.parse(JSON.stringify(source.split(/\W+/).sort()));
    zlib.gzipSync(source);
  }
}
