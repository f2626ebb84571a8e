// Manages a secret with the official SDK, and checks what a server receives.
const assert = require('node:assert/strict')
const { Sandbox, Secret, SecretError, SecretNotFoundError } = require(process.env.E2B_SDK)

const { VALUE, CURL_URL } = process.env

// No agent runs in these sandboxes, so the test runs curl in them on request.
const curl = async (sandbox, host) => (await fetch(`${CURL_URL}?id=${sandbox.sandboxId}&host=${host}`)).text()

// The server echoes the header, and then the last part of the secret alone.
const masked = (version) => `Bearer ${'*'.repeat(VALUE.length + 2)} version ${version} 200`

async function main() {
  const metadata = { 'e2bnet.hosts': 'api.example.org' }
  const created = await Secret.create('API-Token', `${VALUE}-1`, { metadata })
  assert.match(created.secretId, /^sec_/)
  assert.deepEqual([created.name, created.version, created.metadata], ['api-token', 1, metadata])
  await assert.rejects(Secret.create('api-token', VALUE), SecretError)

  const other = await Secret.create('other', `${VALUE}-9`)
  const pages = Secret.list({ limit: 1 })
  assert.deepEqual([await pages.nextItems(), await pages.nextItems(), pages.hasNext], [[created], [other], false])

  const rule = [{ transform: { headers: { Authorization: `Bearer ${Secret.fill('API-Token')}` } } }]
  const options = { network: { rules: { '*.example.org': rule } } }
  const sandbox = await Sandbox.create(options)
  assert.equal(await curl(sandbox, 'api.example.org'), masked(1))
  assert.match(await curl(sandbox, 'other.example.org'), / 502$/)
  assert.ok(!JSON.stringify(await sandbox.getInfo()).includes(VALUE))

  const teammate = await Sandbox.create({ ...options, apiKey: process.env.TEAMMATE_KEY })
  const stranger = await Sandbox.create({ ...options, apiKey: process.env.STRANGER_KEY })
  assert.equal(await Secret.exists(created.secretId, { apiKey: process.env.STRANGER_KEY }), false)
  const foreign = await curl(stranger, 'api.example.org')
  assert.match(foreign, / 502$/)

  const unbound = { network: { rules: { '*.example.org': [{ transform: { headers: { Authorization: `Bearer ${Secret.fill('other')}` } } }] } } }
  const restricted = { apiKey: process.env.RESTRICTED_KEY }
  assert.equal(await curl(await Sandbox.create(unbound), 'other.example.org'), masked(9))
  assert.match(await curl(await Sandbox.create({ ...unbound, ...restricted }), 'other.example.org'), / 502$/)
  assert.equal(await curl(await Sandbox.create({ ...options, ...restricted }), 'api.example.org'), masked(1))

  const updated = await Secret.update('api-token', `${VALUE}-2`)
  assert.deepEqual([updated.secretId, updated.version, updated.metadata], [created.secretId, 2, metadata])
  assert.deepEqual(await Secret.getInfo(created.secretId), updated)
  for (const member of [sandbox, teammate]) {
    assert.equal(await curl(member, 'api.example.org'), masked(2))
  }

  assert.deepEqual([await Secret.destroy(created.secretId), await Secret.destroy('api-token')], [true, false])
  await assert.rejects(Secret.update('api-token', VALUE), SecretNotFoundError)
  assert.equal(await curl(sandbox, 'api.example.org'), foreign, "another team's secret must look like a missing one")
  console.log(sandbox.sandboxId)
}

main().catch((error) => {
  console.error(error)
  process.exit(1)
})
