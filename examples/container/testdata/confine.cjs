// Confines a container through the official SDK, and checks what curl in it can reach.
const assert = require('node:assert/strict')
const { spawnSync } = require('node:child_process')
const { Sandbox } = require(process.env.E2B_SDK)

const runc = (...args) => spawnSync(process.env.RUNC, ['--root', process.env.RUNC_ROOT, ...args], { encoding: 'utf8' })

async function main() {
  const sandbox = await Sandbox.create({
    network: {
      allowOut: ['api.example.org'],
      denyOut: ['0.0.0.0/0'],
      rules: { 'api.example.org': [{ transform: { headers: { 'X-Key': 'hunter2' } } }] },
    },
  })
  const curl = (url) => runc('exec', sandbox.sandboxId, 'curl', '-sS', '--max-time', '20', url)
  const [couldNotResolve, couldNotConnect] = [6, 7]

  const { stdout, stderr } = curl('https://api.example.org')
  assert.equal(stdout, 'key=hunter2', stderr)
  assert.equal(curl('http://other.example.org').status, couldNotResolve)
  assert.equal(curl('http://203.0.113.2:8080').status, couldNotConnect)

  await sandbox.updateNetwork({ allowOut: ['other.example.org', '203.0.113.2:8080'], denyOut: ['0.0.0.0/0'] })
  assert.equal(curl('http://other.example.org').stdout, 'key=')
  assert.equal(curl('http://203.0.113.2:8080').stdout, 'key=')
  assert.equal(curl('https://api.example.org').status, couldNotResolve)

  await sandbox.kill()
  assert.equal(runc('list', '--quiet').stdout, '')
}

main()
