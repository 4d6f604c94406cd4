// oidc-provider on loopback: `node oidc_provider.js PORT CALLBACK FILE`. Whoever FILE describes is logged in at once.

import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import Provider from "oidc-provider";

const [port, callback, file] = process.argv.slice(2);
const person = () => JSON.parse(readFileSync(file));
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "cubeweb", client_secret: "the client's secret", redirect_uris: [callback] }],
  claims: { profile: ["preferred_username", "groups"], email: ["email", "email_verified"] },
  findAccount: (context, accountId) => ({ accountId, claims: person }),
  features: { devInteractions: { enabled: false } },
  jwks: { keys: [key] },
  cookies: { keys: ["the cookies' key"] },
});

provider.use(async (context, next) => {
  if (!context.path.startsWith("/interaction/")) return next();
  const { params } = await provider.interactionDetails(context.req, context.res);
  const accountId = person().sub;
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = accountId ? { login: { accountId }, consent: { grantId: await grant.save() } } : { error: "access_denied" };
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});
provider.listen(port, "127.0.0.1", () => console.log("listening"));
