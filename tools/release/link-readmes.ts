// For publishing: links the packages' READMEs, in place, to the manual at the URL of a commit's files.
import { linkReadme } from "./manual-links.js";
import { listPackages } from "./packages.js";

const [base] = process.argv.slice(2);
if (!base || !URL.canParse(base)) throw new Error("Usage: link-readmes.js <URL of the repository's files>");
for (const { directory } of listPackages()) linkReadme(directory, base.replace(/\/?$/, "/"));
