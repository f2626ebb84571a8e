// Prints the host of a port, after a create and after a connect. It does not call that host.
const { Sandbox } = require(process.env.E2B_SDK)

async function main() {
  const created = await Sandbox.create()
  for (const sandbox of [created, await Sandbox.connect(created.sandboxId)]) {
    console.log(sandbox.getHost(3000).replace(sandbox.sandboxId, 'ID'))
  }
}

main().catch((error) => {
  console.error(error)
  process.exit(1)
})
