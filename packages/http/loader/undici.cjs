// CommonJS, so that undici loads when a client first needs it, without a wait and in a way that bundlers can follow.
module.exports = () => require("undici");
