import { type Command, Option } from "commander";

/** Collects the values of a flag that may be repeated. */
export function repeated<T>(parse: (text: string) => T): (text: string, earlier: T[] | undefined) => T[] {
  return (text, earlier = []) => [...earlier, parse(text)];
}

/** Adds a second spelling of a flag, which the help leaves out. `name` is the first one's, in camelCase. */
export function addAlias<T>(
  command: Command,
  flags: string,
  name: string,
  parse?: (text: string, earlier: T) => T,
): void {
  const alias = new Option(flags).hideHelp();
  if (parse) alias.argParser(parse);
  command.addOption(alias).on(`option:${alias.name()}`, (text: string) => {
    // A flag that may be repeated adds to what either spelling gave before.
    const value: unknown = parse
      ? parse(text, command.getOptionValue(name) as T)
      : command.getOptionValue(alias.attributeName());
    command.setOptionValueWithSource(name, value, "cli");
  });
}

/** Ends a command's help with examples. */
export function addExamples(command: Command, ...examples: string[]): void {
  command.addHelpText("after", `\nExamples:\n${examples.map((example) => `  ${example}`).join("\n")}`);
}
