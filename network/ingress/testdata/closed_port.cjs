// Prints the error that the official SDK raises for each sandbox.
const { Sandbox } = require(process.env.E2B_SDK)

async function main() {
  for (const sandboxId of ['abc', 'gone']) {
    const sandbox = new Sandbox({ sandboxId, envdVersion: '0.6.6', envdAccessToken: 'agent-token', sandboxUrl: process.env.PROXY_URL })
    await sandbox.files.read('/file').catch((error) => console.log(sandboxId, error.constructor.name, error.message))
  }
}

main()
