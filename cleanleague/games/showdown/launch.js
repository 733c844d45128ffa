// Runs the server that is installed in the working directory, prints its port, and ends when standard input closes.
"use strict";

require("./offline.js");

const net = require("net");
const path = require("path");
const v8 = require("v8");
const { Worker } = require("worker_threads");

const SWEEP_MILLISECONDS = 1000;

v8.setFlagsFromString("--heap-growing-percent=50"); // By default, garbage may grow to three times the live data.

// In a thread, so that it works even while a battle loops for ever. An ordinary exit would wait for that thread.
const lifeline = `try { require("fs").readSync(0, Buffer.alloc(1)); } finally { process.kill(process.pid, "SIGKILL"); }`;
new Worker(lifeline, { eval: true });
process.on("exit", () => process.kill(process.pid, "SIGKILL"));

// A turn is several small messages to each player. Writing them together saves system calls at both ends.
const write = net.Socket.prototype.write;
net.Socket.prototype.write = function (...given) {
  if (!this.writableCorked) {
    this.cork();
    process.nextTick(() => this.uncork());
  }
  return write.apply(this, given);
};

function sweep() {
  // The server would keep each deserted battle for ten minutes, which is gigabytes at our pace.
  for (const room of Rooms.rooms.values()) {
    if (room.battle && !room.userCount) room.destroy();
  }
  for (const user of Users.users.values()) {
    if (!user.connected) user.destroy();
  }
}

async function main() {
  console.log = console.error; // Standard output carries only the port.
  process.env.CLEANLEAGUE_SHOWDOWN_CONFIG = path.join(__dirname, "config.js");
  const port = new Promise(resolve => process.once("loopbackPort", resolve));
  await require(path.resolve("dist/server/index.js")).readyPromise;
  Rooms.global.startLockdown = () => {}; // One crashed battle would otherwise bar all new ones.
  // Battles need none of the chat plug-ins, which take seconds to load.
  const loadDirectory = Chat.loadPluginDirectory.bind(Chat);
  Chat.loadPluginDirectory = (folder, depth) => folder.endsWith("chat-plugins") || loadDirectory(folder, depth);
  setInterval(sweep, SWEEP_MILLISECONDS);
  process.stdout.write(`${await port}\n`);
}

main().catch(error => {
  console.error(error);
  process.exit(1);
});
