// Node loads this file before each action. It sends the action's downloads from the cached origins
// to the host's download cache, and gets from the origin whatever the cache does not deliver.
// The action keeps Node's own ClientRequest, and only the connection beneath it is ours.
'use strict';

const fs = require('fs');
const http = require('http');
const https = require('https');
const net = require('net');
const path = require('path');
const { Duplex } = require('stream');

const TICKET_IN_A_CONTAINER = '/__w/.stablehand-downloads';
const ENVIRONMENT_DESCRIPTOR = 9;
// A cache that sends nothing for this many milliseconds is left alone for PAUSE.
const SILENCE = 10000;
const PAUSE = 60000;
// Any other header could hold a credential or change the reply, so its request goes direct.
const PLAIN_HEADER =
  /^(connection|user-agent|accept|accept-encoding|range|if-match|x-ms-(range|version|client-request-id))$/;
const OWN_CONNECTION = ['auth', 'cert', 'key', 'pfx', 'socketPath', 'createConnection'];
const OF_ONE_CONNECTION = /^(connection|keep-alive|transfer-encoding)$/i;
const CHANGED_BY_SHELLS = /^(SHELLOPTS|BASHOPTS|IFS|PWD|OLDPWD)$/;

let ticket;
let pausedUntil = 0;
let servedSinceLookup = false;

// A child that the action forks inherits these arguments, and must not load this file.
function hideFromChildren() {
  const at = process.execArgv.indexOf('--require');
  if (at >= 0) process.execArgv.splice(at, 2);
}

// The shell that runs node.sh drops some variables, and changes others.
function restoreEnvironment() {
  const hex = fs.readFileSync(ENVIRONMENT_DESCRIPTOR, 'latin1').replace(/\s+/g, '');
  fs.closeSync(ENVIRONMENT_DESCRIPTOR);
  for (const entry of Buffer.from(hex, 'hex').toString().split('\0')) {
    const name = entry.split('=', 1)[0];
    const isLost = !(name in process.env) || CHANGED_BY_SHELLS.test(name);
    if (name && isLost) process.env[name] = entry.slice(name.length + 1);
  }
}

function readTicket() {
  const file = [process.env.STABLEHAND_DOWNLOADS, TICKET_IN_A_CONTAINER].find(fs.existsSync);
  const { token, socket, origins } = JSON.parse(fs.readFileSync(file, 'utf8'));
  const own = path.join(__dirname, 'run', 'socket');
  // A virtual machine is given the address of a relay on its host, and not a path.
  const [, host, port] = socket.match(/^([\d.]+):(\d+)$/) || [];
  return {
    token,
    socket: host ? { host, port } : withShortPath(fs.existsSync(path.dirname(socket)) ? socket : own),
    origins: origins.map((pattern) => new RegExp(`^${pattern}`)),
  };
}

// A socket's address holds only about 100 bytes.
function withShortPath(socket) {
  if (Buffer.byteLength(socket) < 100) return socket;
  return `/proc/self/fd/${fs.openSync(path.dirname(socket), 'r')}/${path.basename(socket)}`;
}

// The cache asks for the URL's own host, so a `Host` header must not name another.
function isPlain(headers, url) {
  return Object.entries(headers).every(([name, value]) =>
    /^host$/i.test(name) ? value === new URL(url).host : PLAIN_HEADER.test(name.toLowerCase()),
  );
}

function requestText(method, target, headers) {
  const all = { ...headers, 'stablehand-token': ticket.token };
  const lines = Object.entries(all).map(([name, value]) => `${name}: ${value}\r\n`);
  return `${method} ${target} HTTP/1.1\r\n${lines.join('')}\r\n`;
}

function headerIn(head, name) {
  return (head.match(new RegExp(`\r\n${name}: ([^\r]*)`, 'i')) || [])[1];
}

// This stands in for the socket of one request.
class Connection extends Duplex {
  // `direct` makes the request as the action meant it, with the headers that it is given.
  constructor(url, direct) {
    super({ highWaterMark: 1 << 20 });
    Object.assign(this, { url, direct, encrypted: url.startsWith('https:'), authorized: true });
    this.head = Buffer.alloc(0);
    this.rest = null; // Once the cache has answered, this names the bytes that are still to come.
  }

  setTimeout(milliseconds, listener) {
    this.timeout = milliseconds;
    if (listener) this[milliseconds ? 'once' : 'removeListener']('timeout', listener);
    if (this.origin) this.origin.setTimeout(milliseconds);
    return this;
  }

  setNoDelay() { return this; }
  setKeepAlive() { return this; }
  ref() { return this; }
  unref() { return this; }

  // The request's headers are final once Node writes them.
  _write(chunk, encoding, done) {
    if (!this.headers) {
      this.headers = { ...this.request.getHeaders() };
      if (isPlain(this.headers, this.url)) this.askCache();
      else this.askOrigin();
    }
    done();
  }

  _read() {
    if (this.source) this.source.resume();
    if (this.cache) this.cache.setTimeout(SILENCE);
  }

  // The toolkit gives up on a stalled download by ending its socket.
  _final(done) {
    done();
    this.destroy();
  }

  _destroy(error, done) {
    this.leaveCache();
    if (this.origin) this.origin.destroy();
    done(error);
  }

  askCache() {
    const cache = (this.source = this.cache = net.connect(ticket.socket));
    cache.setTimeout(SILENCE);
    cache.on('data', (chunk) => (this.rest ? this.takeBody(chunk) : this.takeHead(chunk)));
    cache.on('error', () => {}); // The close that follows an error is handled below.
    cache.on('close', () => this.cache && this.askOrigin());
    cache.on('timeout', () => {
      pausedUntil = Date.now() + PAUSE;
      cache.destroy();
    });
    cache.write(requestText(this.request.method, this.url, this.headers), 'latin1');
  }

  leaveCache() {
    if (this.cache) this.cache.destroy();
    this.source = this.cache = null;
  }

  takeHead(chunk) {
    const bytes = (this.head = Buffer.concat([this.head, chunk]));
    const length = bytes.indexOf('\r\n\r\n') + 4;
    if (length < 4) return;
    const head = bytes.toString('latin1', 0, length);
    if (!/^HTTP\/1\.1 20[06] /.test(head)) return void this.askOrigin();
    const start = Number((headerIn(head, 'content-range') || '0').match(/\d+/)[0]);
    const size = this.request.method === 'HEAD' ? 0 : Number(headerIn(head, 'content-length'));
    this.rest = { start, stop: start + size, etag: headerIn(head, 'etag') };
    servedSinceLookup = servedSinceLookup || size > 0;
    this.push(bytes.subarray(0, length));
    this.takeBody(bytes.subarray(length));
  }

  takeBody(chunk) {
    this.rest.start += chunk.length;
    this.pass(chunk);
    if (this.rest.start >= this.rest.stop) {
      this.leaveCache();
      this.push(null);
    }
  }

  // While the action is slow to read, the cache's silence means nothing.
  pass(chunk) {
    if (!chunk.length || this.push(chunk) || !this.source) return;
    this.source.pause();
    if (this.cache) this.cache.setTimeout(0);
  }

  askOrigin() {
    this.leaveCache();
    const { rest } = this;
    const headers = { ...this.headers };
    if (rest) {
      delete headers['x-ms-range'];
      delete headers['accept-encoding'];
      Object.assign(headers, { range: `bytes=${rest.start}-${rest.stop - 1}`, 'if-match': rest.etag });
    }
    try {
      this.origin = this.direct(headers);
    } catch (error) {
      return void this.destroy(error);
    }
    this.origin.on('response', (reply) => (rest ? this.finishFrom(reply) : this.relay(reply)));
    // A socket's error makes Node take a body of unknown length for whole. A mere close aborts it.
    this.origin.on('error', (error) => this.destroy(this.request.res ? undefined : error));
    this.origin.on('timeout', () => this.emit('timeout'));
    if (this.timeout) this.origin.setTimeout(this.timeout);
    this.origin.end();
  }

  relay(reply) {
    let head = `HTTP/1.1 ${reply.statusCode} ${reply.statusMessage}\r\n`;
    for (let i = 0; i < reply.rawHeaders.length; i += 2) {
      const [name, value] = reply.rawHeaders.slice(i, i + 2);
      if (!OF_ONE_CONNECTION.test(name)) head += `${name}: ${value}\r\n`;
    }
    this.push(`${head}Connection: close\r\n\r\n`, 'latin1');
    this.follow(reply, (chunk) => this.pass(chunk));
  }

  // The action has part of one version of the file, so it must get the rest of that version.
  finishFrom(reply) {
    const range = (reply.headers['content-range'] || '').match(/\d+/);
    let position = reply.statusCode === 200 ? 0 : Number(range && range[0]);
    if (![200, 206].includes(reply.statusCode) || reply.headers.etag !== this.rest.etag) {
      return void this.destroy();
    }
    const { start, stop } = this.rest;
    this.follow(reply, (chunk) => {
      this.pass(chunk.subarray(Math.max(0, start - position), Math.max(0, stop - position)));
      position += chunk.length;
    });
  }

  follow(reply, take) {
    this.source = reply;
    reply.on('data', take);
    reply.on('error', () => {}); // The close that follows an error is handled below.
    reply.on('close', () => {
      this.origin = null;
      if (reply.complete) this.push(null);
      else this.destroy();
    });
  }
}

// This reads the arguments of `request` as Node does, which lets options override the URL.
function parsed(args) {
  const callback = args.find((each) => typeof each === 'function');
  const [first, second] = args.filter((each) => each !== callback);
  if (typeof first !== 'string' && !(first instanceof URL)) return { options: first, callback };
  const { protocol, hostname, port, pathname, search, username } = new URL(first);
  const fromUrl = { protocol, hostname, port, path: pathname + search, auth: username };
  return { options: { ...fromUrl, ...second }, callback };
}

// This returns the URL of a request that the cache may serve, and otherwise nothing.
function cachedUrl(options, module, protocol) {
  const name = String(options.hostname || options.host).toLowerCase();
  const host = net.isIPv6(name) ? `[${name}]` : name;
  const url = new URL(`${protocol}//${host}:${options.port || ''}`).origin + options.path;
  const headers = options.headers || {};
  const ofAgent = (options.agent || module.globalAgent).options || {};
  const isCached =
    ['GET', 'HEAD'].includes((options.method || 'GET').toUpperCase()) &&
    (options.protocol || protocol) === protocol &&
    !OWN_CONNECTION.some((option) => options[option] || ofAgent[option]) &&
    !Array.isArray(headers) &&
    isPlain(headers, url) &&
    ticket.origins.some((origin) => origin.test(url));
  return isCached && Date.now() >= pausedUntil ? url : undefined;
}

function intercept(module, protocol, defaultPort) {
  const original = module.request;
  module.request = function request(...args) {
    let options, callback, url;
    try {
      ({ options, callback } = parsed(args));
      url = cachedUrl(options, module, protocol);
    } catch {
      // Node's own function will say what is wrong with the arguments.
    }
    if (!url) return original.apply(this, args);
    const connection = new Connection(url, (headers) => {
      return original.call(module, { ...options, headers, signal: undefined });
    });
    const ours = { ...options, defaultPort, agent: undefined, createConnection: () => connection };
    return (connection.request = original.call(module, ours, callback));
  };
  module.get = (...args) => module.request(...args).end();
}

// The toolkit prints these words however it downloads. So the daemon learns of a restore that
// went past the cache, as after a change in an action.
function watchRestores() {
  const write = process.stdout.write;
  process.stdout.write = function (text, ...rest) {
    if (typeof text === 'string' && text.startsWith('Cache hit for')) servedSinceLookup = false;
    if (typeof text === 'string' && text.startsWith('Cache restored successfully')) {
      const target = `/restored/${servedSinceLookup ? 'from-cache' : 'direct'}`;
      const socket = net.connect(ticket.socket).on('error', () => {});
      socket.write(requestText('POST', target, { host: 'cache' }));
      socket.resume().unref();
    }
    return write.call(this, text, ...rest);
  };
}

function install() {
  ticket = readTicket();
  intercept(http, 'http:', 80);
  intercept(https, 'https:', 443);
  require('module').syncBuiltinESMExports();
  watchRestores();
}

// A worker thread loads this file too, and by then the descriptor may belong to something else.
const ofMainThread = require('worker_threads').isMainThread ? [restoreEnvironment, install] : [];
for (const step of [hideFromChildren, ...ofMainThread]) {
  try {
    step();
  } catch {
    // A runner without a ticket has no cache, and its actions run as they would without us.
  }
}
