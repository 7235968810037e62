declare function loadUndici(): typeof import("undici");
export = loadUndici;
