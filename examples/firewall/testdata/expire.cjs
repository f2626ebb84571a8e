// Sets allowOut with the official SDK, on a new sandbox if SANDBOX is empty. It prints
// the times between which the entries' durations began.
const { Sandbox } = require(process.env.E2B_SDK)

async function main() {
  const denyOut = ['0.0.0.0/0']
  const sandboxID = process.env.SANDBOX || (await Sandbox.create({ network: { denyOut } })).sandboxId
  const sent = new Date()
  await Sandbox.updateNetwork(sandboxID, { allowOut: JSON.parse(process.env.ALLOW_OUT), denyOut })
  const answered = new Date(Date.now() + 1) // rounded up
  const { network } = await Sandbox.getInfo(sandboxID)
  console.log(JSON.stringify({ sandboxID, sent, answered, allowOut: network.allowOut }))
  process.exit(0) // at once, since the entries' time is running
}

main()
