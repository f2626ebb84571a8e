// An entry that expires is a string, so the official SDK passes it through.
const assert = require('node:assert/strict')
const { setTimeout } = require('node:timers/promises')
const { Sandbox } = require(process.env.E2B_SDK)

async function main() {
  const sandbox = await Sandbox.create({ network: { allowOut: ['short.example for 1s', 'pypi.org for 1h'], denyOut: ['0.0.0.0/0'] } })
  await setTimeout(1100)
  const { network } = await sandbox.getInfo()
  assert.match(network.allowOut.join(), /^pypi\.org until \S+Z$/)
  assert.deepEqual(network.denyOut, ['0.0.0.0/0'])
}

main().catch((error) => {
  console.error(error)
  process.exit(1)
})
