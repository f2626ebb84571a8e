// Sends more metadata than the recommended limit allows.
const assert = require('node:assert/strict')
const { Sandbox } = require(process.env.E2B_SDK)

assert.rejects(Sandbox.create({ metadata: { page: 'x'.repeat(40_000) } }), /metadata.*the limit is 32768/).catch((error) => {
  console.error(error)
  process.exit(1)
})
