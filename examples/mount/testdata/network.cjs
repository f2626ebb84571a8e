// Create, getInfo and updateNetwork, through the official SDK.
const assert = require("node:assert/strict");
const { Sandbox, SandboxNotFoundError } = require(process.env.E2B_SDK);

async function main() {
  const rules = { "api.example.com": [{ transform: { headers: { "X-Tenant": "t1" } } }] };
  const sandbox = await Sandbox.create("base", {
    metadata: { own: "field" },
    network: { allowOut: ["api.example.com"], denyOut: ["0.0.0.0/0"], rules, allowPublicTraffic: false },
  });
  assert.ok(sandbox.trafficAccessToken);

  let info = await sandbox.getInfo();
  assert.deepEqual(info.metadata, { own: "field" });
  assert.deepEqual(info.network.allowOut, ["api.example.com"]);
  assert.deepEqual(info.network.denyOut, ["0.0.0.0/0"]);
  assert.deepEqual(info.network.rules, rules);

  await sandbox.updateNetwork({ allowOut: ["198.51.100.0/24"], allowInternetAccess: false });
  await assert.rejects(sandbox.updateNetwork({ denyOut: ["example.com"] }), /denyOut\[0\]/);
  info = await sandbox.getInfo();
  assert.equal(info.allowInternetAccess, false);
  assert.deepEqual(info.network.allowOut, ["198.51.100.0/24"]);
  assert.equal(info.network.denyOut, undefined);
  assert.equal(info.network.rules, undefined);
  assert.equal(info.network.allowPublicTraffic, false);

  await assert.rejects(Sandbox.create("base", { network: { allowOut: ["example.com"] } }), /0\.0\.0\.0\/0/);
  assert.equal(await Sandbox.kill(sandbox.sandboxId), true);
  await assert.rejects(sandbox.updateNetwork({}), SandboxNotFoundError);
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
