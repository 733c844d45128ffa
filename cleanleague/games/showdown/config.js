// What differs from the server's example configuration.
"use strict";

module.exports = {
  bindaddress: "127.0.0.1",
  port: 0, // Any free one.
  subprocesses: 0, // One process is faster on few cores, and leaves nothing behind.

  noNetRequests: true,
  loginserver: "",
  repl: false,
  backdoor: false,
  consoleips: [], // By default, loopback clients with console rights may run code.

  // Every run shares one installed copy.
  nofswriting: true,
  watchconfig: false,
  loguserstats: 0,

  // Players need no account, and may start battles as fast as they like.
  noguestsecurity: true,
  noipchecks: true,
  nothrottle: true,

  reportbattles: false,
  reportbattlejoins: false,
  reportjoins: false,
  inactiveuserthreshold: 60 * 1000,
};
