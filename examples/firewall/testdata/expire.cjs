// Creates a closed sandbox with the official SDK, sets its allowOut, and prints what GET returns.
const { Sandbox } = require(process.env.E2B_SDK)

async function main() {
  const sandbox = await Sandbox.create({ network: { denyOut: ['0.0.0.0/0'] } })
  await sandbox.updateNetwork({ allowOut: JSON.parse(process.env.ALLOW_OUT), denyOut: ['0.0.0.0/0'] })
  const { network } = await sandbox.getInfo()
  console.log(JSON.stringify({ sandboxID: sandbox.sandboxId, allowOut: network.allowOut }))
  process.exit(0) // at once, since the entries' time is running
}

main()
