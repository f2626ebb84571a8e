// Reaches servers in real sandboxes with what the official SDK hands out.
const assert = require('node:assert/strict')
const http = require('node:http')
const { json } = require('node:stream/consumers')
const { Sandbox } = require(process.env.E2B_SDK)

const { GATE_URL, LAUNCHER_URL, E2B_SDK_VERSION } = process.env

async function create(network) {
  const sandbox = await Sandbox.create({ network, sandboxUrl: GATE_URL })
  assert.ok((await fetch(`${LAUNCHER_URL}/?id=${sandbox.sandboxId}`)).ok)
  return sandbox
}

// Connects to the ingress proxy, as a wildcard DNS record for the domain would have it.
function get(host, token) {
  const headers = token ? { host, 'e2b-traffic-access-token': token } : { host }
  return new Promise((resolve, reject) => {
    http
      .get(GATE_URL, { headers }, (answer) => resolve(json(answer).then((body) => ({ status: answer.statusCode, body }))))
      .on('error', reject)
  })
}

async function assertRefused(status, sandbox, port, token) {
  const answer = await get(sandbox.getHost(port), token)
  assert.deepEqual([answer.status, answer.body.code, answer.body.sandboxId], [status, status, sandbox.sandboxId])
}

async function main() {
  // The older SDK has no httpsPorts.
  const ports = E2B_SDK_VERSION === '2.25.0' ? [8080] : [8080, 8443]
  const sandbox = await create({
    allowPublicTraffic: false,
    maskRequestHost: 'localhost:${PORT}',
    denyOut: ['0.0.0.0/0'],
    ...(ports.includes(8443) && { httpsPorts: [8443] }),
  })
  const other = await create({ allowPublicTraffic: false })
  const token = sandbox.trafficAccessToken

  async function assertGateHolds() {
    for (const port of ports) {
      const host = sandbox.getHost(port)
      assert.deepEqual(await get(host, token), {
        status: 200,
        body: { sandbox: sandbox.sandboxId, host: `localhost:${port}`, forwardedHost: host, token: '' },
      })
      for (const wrong of [undefined, 'wrong', other.trafficAccessToken]) await assertRefused(403, sandbox, port, wrong)
    }
    // The SDK's own call to the agent's port names its target in headers.
    assert.equal(await sandbox.isRunning(), true)
  }

  await assertGateHolds()
  assert.equal((await get(other.getHost(8080), other.trafficAccessToken)).body.sandbox, other.sandboxId)
  await assertRefused(502, sandbox, 9999, token)

  await sandbox.updateNetwork({})
  await assertGateHolds()

  await sandbox.pause()
  await assertRefused(502, sandbox, 8080, token)
  assert.equal(await sandbox.isRunning(), false)
  assert.equal((await Sandbox.connect(sandbox.sandboxId)).trafficAccessToken, token)
  await assertGateHolds()

  // The next sandbox gets the same address, and neither the token nor the mask.
  await sandbox.kill()
  const open = await create({})
  await assertRefused(502, sandbox, 8080, token)
  assert.equal(open.trafficAccessToken, undefined)
  assert.deepEqual(await get(open.getHost(8080)), {
    status: 200,
    body: { sandbox: open.sandboxId, host: open.getHost(8080), forwardedHost: '', token: '' },
  })
}

main().catch((error) => {
  console.error(error)
  process.exit(1)
})
