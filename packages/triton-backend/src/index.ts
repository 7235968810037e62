export { installBackend, type InstalledBackend, type InstallOptions } from "./install.js";
