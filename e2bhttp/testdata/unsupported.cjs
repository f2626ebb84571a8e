// Each call needs a route that the server does not serve, and must say so.
const assert = require('node:assert/strict')
const { Sandbox, Secret, Template, Volume, NotFoundError } = require(process.env.E2B_SDK)

async function main() {
  const sandbox = await Sandbox.create()
  for (const call of [
    () => sandbox.fork(),
    () => sandbox.createSnapshot(),
    () => Sandbox.getMetrics(sandbox.sandboxId),
    () => Secret.exists('token'),
    () => Template.exists('base'),
    () => Volume.getInfo('data'),
  ]) {
    await assert.rejects(call, (error) => !(error instanceof NotFoundError) && /does not support/.test(error.message), String(call))
  }
  assert.equal(await sandbox.kill(), true)
}

main().catch((error) => {
  console.error(error)
  process.exit(1)
})
