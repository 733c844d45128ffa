// Once this is loaded, the process can accept connections on loopback and can reach nothing else.
// The server's own switch covers its HTTP requests only, not its DNS lookups or its probe of each client.
"use strict";

const childProcess = require("child_process");
const dgram = require("dgram");
const dns = require("dns");
const net = require("net");

const LOOPBACK = "127.0.0.1";
const refusal = what => Object.assign(new Error(`cleanleague's server may not use ${what}.`), { code: "EPERM" });

// HTTP, TLS and fetch all come through here.
net.Socket.prototype.connect = function () {
  process.nextTick(() => this.destroy(refusal("outgoing connections")));
  return this;
};

const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port) {
  if (!Number.isInteger(port)) throw refusal("any listener but a TCP port");
  this.once("listening", () => process.emit("loopbackPort", this.address().port));
  return listen.call(this, port, LOOPBACK);
};

const queries = owner => Object.getOwnPropertyNames(owner).filter(name => /^(lookup|resolve|reverse)/.test(name));
for (const owner of [dns, dns.Resolver.prototype]) {
  for (const name of queries(owner)) owner[name] = (...given) => process.nextTick(given.at(-1), refusal("DNS"));
}
for (const owner of [dns.promises, dns.promises.Resolver.prototype]) {
  for (const name of queries(owner)) owner[name] = () => Promise.reject(refusal("DNS"));
}
// `listen` looks up even a numeric address.
dns.lookup = (host, ...given) => {
  const found = given[0]?.all ? [[{ address: LOOPBACK, family: 4 }]] : [LOOPBACK, 4];
  process.nextTick(given.at(-1), ...(host === LOOPBACK ? [null, ...found] : [refusal("DNS")]));
};

// Another process would be free of these rules.
const programs = ["exec", "execFile", "execFileSync", "execSync", "fork", "spawn", "spawnSync"];
for (const [owner, names] of [[childProcess, programs], [dgram, ["createSocket"]]]) {
  for (const name of names) {
    owner[name] = () => {
      throw refusal(name);
    };
  }
}
