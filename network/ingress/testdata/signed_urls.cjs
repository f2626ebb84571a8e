// Prints the method and target of some URLs that the official SDK signs.
const { Sandbox } = require(process.env.E2B_SDK)

async function main() {
  const sandbox = new Sandbox({ sandboxId: 'abc', envdVersion: '0.6.6', envdAccessToken: 'agent-token', sandboxUrl: process.env.PROXY_URL })
  const print = (name, method, url) => console.log(name, method, new URL(url).pathname + new URL(url).search)
  print('valid', 'GET', await sandbox.downloadUrl('/a b/ü+.txt'))
  print('valid', 'GET', await sandbox.downloadUrl('/a', { user: 'root', useSignatureExpiration: 600 }))
  print('valid', 'POST', await sandbox.uploadUrl('/a'))
  print('valid', 'OPTIONS', await sandbox.uploadUrl('/a'))
  print('invalid', 'POST', await sandbox.downloadUrl('/a'))
  print('invalid', 'GET', await sandbox.downloadUrl('/a', { useSignatureExpiration: -600 }))
  print('invalid', 'GET', (await sandbox.downloadUrl('/a')) + '&path=/b')
  print('invalid', 'GET', (await sandbox.downloadUrl('/a')).replace('%2Fa', '%2Fb'))
  print('invalid', 'GET', (await sandbox.downloadUrl('/a')).replace('/files', '/envs'))
}

main()
