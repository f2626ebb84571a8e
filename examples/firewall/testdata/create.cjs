// Creates a sandbox with the official SDK, and prints its ID.
const { Sandbox } = require(process.env.E2B_SDK)

Sandbox.create({ network: JSON.parse(process.env.NETWORK) }).then((sandbox) => console.log(sandbox.sandboxId))
