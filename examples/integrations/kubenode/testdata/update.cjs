const { Sandbox } = require(process.env.E2B_SDK)

Sandbox.updateNetwork(process.env.SANDBOX_ID, JSON.parse(process.env.NETWORK))
