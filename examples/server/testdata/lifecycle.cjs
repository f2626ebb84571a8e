// Drives a server through a sandbox's life with the official SDK.
const assert = require('node:assert/strict')
const { Sandbox, AuthenticationError, SandboxError, SandboxNotFoundError } = require(process.env.E2B_SDK)

const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000
const failsWith = (kind, pattern) => (error) => error.constructor === kind && pattern.test(error.message)

async function main() {
  const run = `run ${Math.random()} a&b=c+d%20é`
  const metadata = { 'run id': run }
  const rules = { 'api.example.com': [{ transform: { headers: { Authorization: 'Bearer t0ken' } } }] }
  const network = {
    allowOut: ['api.example.com', '203.0.113.0/24'],
    denyOut: ['0.0.0.0/0'],
    rules,
    allowPublicTraffic: false,
    maskRequestHost: 'localhost:${PORT}',
  }
  const sandbox = await Sandbox.create({ network, metadata, envs: { A: 'b' }, timeoutMs: 600_000 })
  assert.match(sandbox.trafficAccessToken, /^[0-9a-f]{64}$/)
  assert.equal(sandbox.getHost(8080), `8080-${sandbox.sandboxId}.localhost`)

  const shown = async () => JSON.parse(JSON.stringify((await sandbox.getInfo()).network))
  assert.deepEqual(await shown(), network)
  assert.deepEqual((await sandbox.getInfo()).metadata, metadata)

  // An update replaces every egress setting, and keeps the create-only ones.
  await sandbox.updateNetwork({ allowOut: ['198.51.100.7'], allowInternetAccess: false })
  const updated = { allowOut: ['198.51.100.7'], allowPublicTraffic: false, maskRequestHost: 'localhost:${PORT}' }
  assert.deepEqual(await shown(), updated)
  await assert.rejects(sandbox.updateNetwork({ denyOut: ['example.com'] }), failsWith(SandboxError, /^400: denyOut\[0\]: "example.com" is a name/))
  await assert.rejects(
    Sandbox.create({ network: { allowOut: ['https://a.com'] }, metadata }),
    failsWith(SandboxError, /^400: network.allowOut\[0\]: "https:\/\/a.com" is a URL; write "a.com"/),
  )
  assert.deepEqual(await shown(), updated)

  const others = [await Sandbox.create({ metadata }), await Sandbox.create({ metadata })]
  const unrelated = await Sandbox.create({ metadata: { 'run id': 'another' } })
  const pages = async (query) => {
    const found = []
    for (const paginator = Sandbox.list({ query, limit: 2 }); paginator.hasNext; ) {
      found.push((await paginator.nextItems()).map((item) => item.sandboxId))
    }
    return found
  }
  assert.deepEqual(await pages({ metadata }), [[others[1].sandboxId, others[0].sandboxId], [sandbox.sandboxId]])
  assert.equal((await pages({ metadata: {} })).flat().length, 4)

  assert.equal(await sandbox.pause(), true)
  assert.equal(await sandbox.pause(), false)
  assert.deepEqual(await pages({ metadata, state: ['paused'] }), [[sandbox.sandboxId]])
  await assert.rejects(sandbox.updateNetwork({}), failsWith(SandboxError, /^409: the sandbox is paused/))
  await assert.rejects(sandbox.setTimeout(60_000), failsWith(SandboxError, /^409/))

  const connected = await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 3_600_000 })
  assert.equal(connected.trafficAccessToken, sandbox.trafficAccessToken)
  const info = await connected.getInfo()
  assert.deepEqual([info.state, info.allowInternetAccess], ['running', false])
  assert.deepEqual(await shown(), updated)
  assert.ok((await secondsLeft(sandbox)) > 3000)
  await sandbox.setTimeout(200_000)
  assert.ok((await secondsLeft(sandbox)) <= 200)

  const badKey = { apiKey: 'e2b_' + '0'.repeat(40) }
  await assert.rejects(Sandbox.create(badKey), AuthenticationError)
  await assert.rejects(Sandbox.updateNetwork(sandbox.sandboxId, {}, badKey), AuthenticationError)
  await assert.rejects(Sandbox.getInfo(sandbox.sandboxId, { apiKey: process.env.OTHER_KEY }), SandboxNotFoundError)

  for (const { sandboxId } of [sandbox, unrelated, ...others]) {
    assert.equal(await Sandbox.kill(sandboxId), true)
  }
  assert.equal(await Sandbox.kill(sandbox.sandboxId), false)
  for (const call of [
    () => sandbox.getInfo(),
    () => sandbox.updateNetwork({}),
    () => sandbox.setTimeout(1000),
    () => sandbox.pause(),
    () => Sandbox.connect(sandbox.sandboxId),
  ]) {
    await assert.rejects(call, SandboxNotFoundError)
  }
}

main().catch((error) => {
  console.error(error)
  process.exit(1)
})
