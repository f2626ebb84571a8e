// Tries the updates that open a closed sandbox on E2B, and prints the sandboxes' IDs.
const assert = require('node:assert/strict')
const { Sandbox } = require(process.env.E2B_SDK)

async function main() {
  const rules = { 'api.example.org': [{ transform: { headers: { 'X-A': 'b' } } }] }
  const offline = await Sandbox.create({ allowInternetAccess: false })
  await offline.updateNetwork({ allow_internet_access: false }) // the SDK does not know this spelling, and sends {}
  await offline.updateNetwork({ rules })

  const listed = await Sandbox.create({ network: { allowOut: ['api.example.org'], denyOut: ['0.0.0.0/0'] } })
  await assert.rejects(listed.updateNetwork({ rules }), /400: .*denyOut/)
  await assert.rejects(listed.updateNetwork({ allowOut: ['203.0.113.7'] }), /400: .*denyOut/)
  if (process.env.E2B_SDK_VERSION !== '2.25.0') {
    // That version sends allow_internet_access: true in every create, which asks for an open sandbox.
    await assert.rejects(Sandbox.create({ network: { allowOut: ['203.0.113.7'] } }), /400: .*denyOut/)
  }

  const open = await Sandbox.create({ network: { allowOut: ['203.0.113.7'], denyOut: [] } })
  await open.updateNetwork((await open.getInfo()).network)
  console.log(offline.sandboxId, listed.sandboxId)
}

main().catch((error) => {
  console.error(error)
  process.exit(1)
})
