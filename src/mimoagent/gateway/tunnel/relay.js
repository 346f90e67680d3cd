// Runs in the sandbox, on Node or bun: carries the connections to a loopback port over stdin and stdout.
// frames.py describes the framing, and relay.py is the same program. When its stream breaks it keeps the
// port and the connections; the process of the next stream joins it as a pipe.
"use strict";
const fs = require("fs");
const net = require("net");

const HEADER = 13;
const [OPEN, DATA, CLOSE, HELLO, PING, BYE] = [1, 2, 3, 4, 5, 6];
const HOST = "127.0.0.1";
const CHUNK = 1 << 18;
const NOTHING = Buffer.alloc(0);

const ignore = () => {};
// process.exit would wait for a write that a broken stream never takes.
const quit = () => process.kill(process.pid, "SIGKILL");

function listen(port, serve) {
  return new Promise((resolve, reject) => {
    const server = net.createServer((socket) => serve(socket.on("error", ignore).setNoDelay(true)));
    server.on("error", reject).listen(port, HOST, () => resolve(server.address().port));
  });
}

class Relay {
  constructor(linger) {
    this.linger = linger;
    this.name = require("crypto").randomBytes(16).toString("hex");
    this.clients = new Map();
    this.kept = [];
    this.numbers = this.confirmed = this.received = 0;
    this.link = null;
    this.greeted = false;
  }

  async listen(wanted) {
    const port = await listen(wanted, (socket) => this.serveClient(socket));
    const joinPort = await listen(0, (socket) => this.serveJoiner(socket));
    this.hello = Buffer.from(JSON.stringify({ port, join_port: joinPort, name: this.name }));
  }

  serveClient(socket) {
    const number = ++this.numbers;
    this.clients.set(number, socket);
    this.send(OPEN, number, NOTHING);
    socket.on("data", (data) => {
      for (let at = 0; at < data.length; at += CHUNK) this.send(DATA, number, data.subarray(at, at + CHUNK));
    });
    socket.on("close", () => this.clients.delete(number) && this.send(CLOSE, number, NOTHING));
  }

  serveJoiner(socket) {
    socket.once("data", (name) => (String(name) === this.name ? this.serveLink(socket, socket) : socket.destroy()));
  }

  serveLink(input, link) {
    if (this.link instanceof net.Socket) this.link.destroy();
    this.link = link;
    this.greeted = false;
    this.write(HELLO, 0, this.hello);
    let buffer = NOTHING;
    input.on("data", (data) => {
      buffer = Buffer.concat([buffer, data]);
      while (this.link === link && buffer.length >= HEADER) {
        const end = HEADER + buffer.readUInt32BE(9);
        if (buffer.length < end) break;
        this.take(buffer[0], buffer.readUInt32BE(1), buffer.readUInt32BE(5), buffer.subarray(HEADER, end));
        buffer = buffer.subarray(end);
      }
    });
    const lost = () => {
      if (this.link !== link) return;
      this.greeted = false;
      setTimeout(() => this.link === link && quit(), this.linger * 1000);
    };
    input.on("end", lost).on("error", lost);
  }

  take(kind, number, received, payload) {
    this.confirmed += this.kept.splice(0, received - this.confirmed).length;
    if (kind === HELLO) {
      this.greeted = true;
      for (const frame of this.kept) this.write(...frame);
    } else if (kind === PING) {
      this.write(PING, 0, NOTHING);
    } else if (kind === BYE) {
      quit();
    } else {
      this.received++;
      const client = this.clients.get(number);
      if (client && kind === DATA) client.write(payload);
      else if (this.clients.delete(number)) client.end();
    }
  }

  send(kind, number, payload) {
    this.kept.push([kind, number, payload]);
    if (this.greeted) this.write(kind, number, payload);
  }

  write(kind, number, payload) {
    const header = Buffer.alloc(HEADER, kind);
    header.writeUInt32BE(number, 1);
    header.writeUInt32BE(this.received, 5);
    header.writeUInt32BE(payload.length, 9);
    if (!this.link.destroyed) this.link.write(Buffer.concat([header, payload]));
  }
}

function main(settings) {
  process.on("SIGHUP", ignore);
  // process.stdout blocks on a full pipe, and a relay that blocks cannot be joined.
  const stdout = fs.createWriteStream(null, { fd: 1, autoClose: false }).on("error", ignore);
  const serve = async () => {
    const relay = new Relay(settings.linger);
    await relay.listen(settings.port).catch((error) => {
      fs.writeSync(2, `${error}\n`);
      quit();
    });
    relay.serveLink(process.stdin, stdout);
  };
  if (!settings.name) return serve();
  // If nobody answers, the relay is dead, and this one takes its port.
  const socket = net.connect(settings.join_port, HOST).once("error", serve);
  socket.on("connect", () => {
    socket.off("error", serve).on("error", quit).on("close", quit).setNoDelay(true);
    socket.write(settings.name);
    socket.on("data", (data) => stdout.write(data));
    process.stdin.on("data", (data) => socket.write(data)).on("end", () => socket.end());
  });
}
