-- nbdev links each definition to its source online. Until pyproject.toml names a repository, those lead nowhere.
function Link(link)
  if link.target:match('^/blob/') then return {} end
end
